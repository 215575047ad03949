"""The tests of the Django project that test_client_tools.py creates. pytest does not collect them."""

from django.db import connection
from django.test import TestCase
from shop.base import OutboxTransactionTestCase
from shop.models import Event, Message


class EmitTests:
    """Each of the two tests fails if the other's events or rows remain."""

    def test_first(self):
        Event.objects.create(aggregate_type="order", aggregate_id="1", event_type="Placed", payload={})
        Message.objects.create(topic="orders", key="2", payload={})
        assert [event.aggregate_id for event in Event.objects.all()] == ["1", "2"]
        assert Message.objects.count() == 1
        with connection.cursor() as cursor:
            cursor.execute("SHOW is_superuser")
            assert cursor.fetchone() == ("off",)

    def test_second(self):
        self.test_first()


class RolledBackTests(EmitTests, TestCase):
    pass


class CommittedTests(EmitTests, OutboxTransactionTestCase):
    pass
