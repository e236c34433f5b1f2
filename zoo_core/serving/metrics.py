"""What the server counts, for Prometheus."""

import time

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)
_ROWS = tuple(2**power for power in range(12))


class Metrics:
    def __init__(self) -> None:
        registry = self.registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.waiting_rows = Gauge("zoo_waiting_rows", "Rows in the queue.", registry=registry)
        self.running_rows = Gauge("zoo_running_rows", "Rows in the batch that is being computed.", registry=registry)
        self.running_answers = Gauge(
            "zoo_running_answers", "Answers that are being written.", ["model"], registry=registry
        )
        self._tokens = Counter("zoo_tokens", "Tokens of prompts and of answers.", ["model", "kind"], registry=registry)
        self._requests = Counter("zoo_requests", "Requests that were answered.", ["route", "status"], registry=registry)
        self._seconds = Histogram(
            "zoo_request_seconds", "Time from a request to its answer.", ["route"], buckets=_SECONDS, registry=registry
        )
        self._batch_rows = Histogram("zoo_batch_rows", "Rows in a batch.", ["model"], buckets=_ROWS, registry=registry)
        self._batch_seconds = Histogram(
            "zoo_batch_seconds", "Time that a batch took.", ["model"], buckets=_SECONDS, registry=registry
        )

    def note_request(self, route: str, status: int, began: float) -> None:
        self._requests.labels(route, status).inc()
        self._seconds.labels(route).observe(time.perf_counter() - began)

    def note_batch(self, model: str, rows: int, seconds: float) -> None:
        self._batch_rows.labels(model).observe(rows)
        self._batch_seconds.labels(model).observe(seconds)

    def note_tokens(self, model: str, prompt: int, completion: int) -> None:
        self._tokens.labels(model, "prompt").inc(prompt)
        self._tokens.labels(model, "completion").inc(completion)
