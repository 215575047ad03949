"""Real PostgreSQL and Kafka servers for the tests, the benchmarks and the demo."""

from harness.database import Database, Session
from harness.installation import Installation, stage
from harness.kafka import Kafka, Record
from harness.kafka_cluster import Broker, KafkaCluster
from harness.postgres import Postgres
from harness.waiting import wait_until

__all__ = [
    "Broker",
    "Database",
    "Installation",
    "Kafka",
    "KafkaCluster",
    "Postgres",
    "Record",
    "Session",
    "stage",
    "wait_until",
]
