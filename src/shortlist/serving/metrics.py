"""Prometheus metrics, summed over all workers."""

import os
import time
from collections.abc import Callable, Iterator
from functools import cache, partial

from prometheus_client import CollectorRegistry, Counter, Histogram, Metric
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector

from shortlist.recommender.model import Recommendations, Recommender

_BUCKETS = [step * 10.0**power for power in range(-5, 1) for step in (1, 2.5, 5)]


class Metrics:
    """One worker's counters and histograms. `get_model` returns its main model."""

    def __init__(self, get_model: Callable[[], Recommender]) -> None:
        self._registry, self._get_model = CollectorRegistry(), get_model
        counter = partial(Counter, registry=self._registry)
        histogram = partial(Histogram, registry=self._registry, buckets=_BUCKETS)
        # A cached `labels` call skips the library's validation and lock.
        self._requests = cache(counter("shortlist_requests", "Replies", ["route", "status"]).labels)
        self._latency = cache(histogram("shortlist_request_seconds", "Latency", ["route"]).labels)
        self._steps = cache(histogram("shortlist_step_seconds", "Step duration", ["step"]).labels)
        self._exposures = cache(counter("shortlist_exposures", "Exposures", ["arm"]).labels)
        self._lost_exposures = counter("shortlist_lost_exposures", "Exposures dropped unwritten")
        self._lists = counter("shortlist_lists", "Lists served")
        self._fallback_lists = counter("shortlist_fallback_lists", "Lists with no known event")
        self._empty_lists = counter("shortlist_empty_lists", "Lists with no item")
        self.stored_events = counter("shortlist_stored_events", "Events stored")
        self.failed_reloads = counter("shortlist_failed_reloads", "Models and files rejected")

    def record_request(self, route: str, status: int, seconds: float) -> None:
        """Record that a request for `route` got HTTP `status` after `seconds`."""
        self._requests(route, status).inc()
        self._latency(route).observe(seconds)

    def record_list(self, recommendations: Recommendations) -> None:
        """Count `recommendations`, and record the durations of its steps."""
        self._lists.inc()
        if recommendations.fallback:
            self._fallback_lists.inc()
        if not recommendations:
            self._empty_lists.inc()
        for step, seconds in recommendations.seconds.items():
            self._steps(step).observe(seconds)

    def record_exposure(self, arm: str, is_buffered: bool) -> None:
        """Count an exposure for `arm` if `is_buffered` is True, and otherwise a lost exposure."""
        (self._exposures(arm) if is_buffered else self._lost_exposures).inc()

    def collect(self) -> Iterator[Metric]:
        """Yield the metrics of all workers, and the age of this worker's model."""
        if "PROMETHEUS_MULTIPROC_DIR" in os.environ:
            yield from MultiProcessCollector(None).collect()  # type: ignore[no-untyped-call]
        else:
            yield from self._registry.collect()
        model = self._get_model()
        for name, description, start_time in (
            ("model_age", "Time since the fit", model.fitted_at),
            ("log_age", "Time since the newest fitted event", model.pipeline.snapshot.cutoff),
        ):
            gauge = GaugeMetricFamily(f"shortlist_{name}_seconds", description, labels=["model"])
            gauge.add_metric([model.name], time.time() - start_time)
            yield gauge
