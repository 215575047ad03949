"""Seeded fault injection into one server and three brokers, with an outbox in each delivery mode.

run             the order of faults and progress checks, and the result
workload        an outbox with its writers
active_faults   faults that last for several injections
server_faults, cluster_faults, topic_faults
administration  random administrative calls from concurrent sessions
progress        checks that events flow, and that no emit waits for a relay
accounting      the comparison of Kafka with what was committed
"""
