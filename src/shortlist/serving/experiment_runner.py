"""One worker's part of a running experiment: arm assignment and the exposure buffer."""

import threading
from pathlib import Path

import structlog

from shortlist.errors import ShortlistError
from shortlist.experiments.assignment import ArmAssigner
from shortlist.experiments.design import LOGGED_GUARDRAILS, Experiment, read_experiment
from shortlist.state.directory import StateDirectory
from shortlist.state.protocols import Exposure

MAX_BUFFERED_EXPOSURES = 50_000  # bounds memory while writes fail
COMPACTION_THRESHOLD_BYTES = 4 * 2**20

logger = structlog.get_logger()


class ExperimentRunner:
    """Runs `experiment`, and writes its exposures to the exposure log in `state`."""

    def __init__(self, experiment: Experiment, state: StateDirectory) -> None:
        if unknown_guardrails := experiment.guardrails.keys() - LOGGED_GUARDRAILS.keys():
            raise ShortlistError(
                f"the server cannot measure the guardrail {min(unknown_guardrails)!r:.60}: choose "
                f"from {', '.join(LOGGED_GUARDRAILS)}"
            )
        self.experiment, self.assign_arm = experiment, ArmAssigner(experiment)
        self._exposure_log = state.open_exposure_log()
        self._exposure_log.register_experiment(experiment)
        self._exposure_log.compact()  # a killed server may have left uncompacted chunks
        self._buffer: list[Exposure] = []
        self._flush_lock, self._uncompacted_bytes = threading.Lock(), 0

    def buffer_exposure(self, exposure: Exposure) -> bool:
        """Queue `exposure` for the next flush, and return whether it was queued.

        The exposure is dropped if the buffer is full.
        """
        if has_capacity := len(self._buffer) < MAX_BUFFERED_EXPOSURES:
            self._buffer.append(exposure)
        return has_capacity

    def flush(self) -> None:
        """Write the buffered exposures. They stay in the buffer until the write has succeeded."""
        with self._flush_lock:
            if batch := self._buffer.copy():
                name = self.experiment.name
                self._uncompacted_bytes += self._exposure_log.append_exposures(name, batch)
                del self._buffer[: len(batch)]
            if self._uncompacted_bytes >= COMPACTION_THRESHOLD_BYTES:
                self._exposure_log.compact()
                self._uncompacted_bytes = 0

    def update_traffic(self, path: Path) -> None:
        """Apply the `traffic` of the experiment file at `path`, and reject any other change."""
        if (experiment := read_experiment(path)) != self.experiment:
            experiment.check_same_design(self.experiment)
            self.experiment, self.assign_arm = experiment, ArmAssigner(experiment)
            logger.info("traffic changed", traffic=experiment.traffic)
