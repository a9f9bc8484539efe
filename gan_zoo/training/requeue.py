"""Delay Lightning's SLURM requeue handler until the end of an iteration."""

import signal
import threading
from typing import Any

from lightning.pytorch import Trainer

from gan_zoo.utils.private_api import get_requeue_signal


class DeferredRequeue:
    """Lightning's handler saves a checkpoint at once, even between a step's two updates.

    This takes its place, and Lightning restores the process's handlers when the fit ends.

    Args:
        trainer: A trainer that has started to fit.
    """

    def __init__(self, trainer: Trainer) -> None:
        self.strategy = trainer.strategy
        self.signal_number = get_requeue_signal(trainer)
        self.is_pending = False
        self.handler: Any = None
        if self.signal_number and threading.current_thread() is threading.main_thread():
            is_lightning = type(signal.getsignal(self.signal_number)).__module__.startswith(
                "lightning"
            )
            if is_lightning:
                self.handler = signal.signal(self.signal_number, self._record_signal)

    def _record_signal(self, signal_number: int, frame: Any) -> None:
        self.is_pending = True

    def run_if_pending(self) -> None:
        """Run Lightning's handler on every rank if any rank has received the signal."""
        if self.handler and self.strategy.reduce_boolean_decision(self.is_pending, all=False):
            self.is_pending = False
            self.handler(self.signal_number, None)
