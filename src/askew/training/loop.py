"""The one training loop: steps, validation on whole scenes, the best weights, checkpoints."""

import itertools
import math
import time
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from accelerate import Accelerator

from askew.card import WEIGHTS_FILE, Card
from askew.detection.calibration import SCORING_SCORE, calibrated
from askew.detection.merging import Merging
from askew.detection.pipeline import Search
from askew.detection.results import Detections
from askew.detection.survey import Viewing, files, survey
from askew.detection.windows import Tiling
from askew.evaluation.breakdown import Breakdown
from askew.evaluation.scoring import Evaluation, score
from askew.labels.types import Dataset
from askew.models.network import Targets
from askew.models.runtime import TorchDetector
from askew.models.weights import save_weights
from askew.scenes.bands import parse_bands
from askew.scenes.sources import image_size
from askew.support.progress import bar, say
from askew.support.settings import require
from askew.support.threads import ahead, cores
from askew.training import records
from askew.training.checkpoint import RunState, save_checkpoint
from askew.training.crops import Draw, Sampler
from askew.training.learner import Learner
from askew.training.thresholds import best_thresholds
from askew.viewer.report import save_report

_CHECKPOINT_SECONDS, _LOG_ROWS = 60, 100
_NEAR_TIE = 0.005
"""Within this of the best mAP, the later weights are kept: they have learnt from more."""
_VALIDATION_SHARE = 0.1
"""Under a time budget, the most of it that validations before the last may take."""


@dataclass(kw_only=True)
class Loop:
    folder: Path
    state: RunState
    learner: Learner
    sampler: Sampler
    val: Dataset | None
    held_out: bool
    """Whether `val` was set aside from the training data, and so may be calibrated on."""
    accelerator: Accelerator
    began: float
    """The monotonic time at which the run would have begun, had it never been stopped."""
    progress: bool

    def __post_init__(self) -> None:
        recipe = self.state.recipe
        self._step_pixels = recipe.step_crops * recipe.cropping.crop**2
        crops = recipe.step_crops * self.accelerator.num_processes
        self.epoch_steps = recipe.epoch_steps or self.sampler.epoch_steps(crops)
        # Reading the sizes also stops the run now if a file is no image.
        images = self.val.images.values() if self.val else ()
        self._val_pixels = sum(math.prod(image_size(image)) for image in images)

    def run(self) -> None:
        state, learner, recipe = self.state, self.learner, self.state.recipe
        loaders = 1 if self.accelerator.device.type == "cpu" else min(cores(), 8)
        batches = ahead(self._draw, itertools.count(learner.steps), loaders)
        saved = self._checkpoint()
        recent: list[dict[str, float]] = []
        writes = self.accelerator.is_main_process
        if writes and not learner.steps:
            sheet = self.sampler.draw(records.SHEET_CROPS, Draw(state.options.seed or 0, done=1))
            records.save_crops(self.folder, *sheet, state.card.classes)
        with closing(batches), bar("Training", shown=self.progress) as display:
            while state.done < 1:
                tick = time.monotonic()
                recent.append(learner.step(*next(batches), state.done))
                before, state.done = state.done, self._done(time.monotonic() - tick)
                epoch = learner.steps / self.epoch_steps
                display.show(state.done, f"epoch {epoch:.1f}  loss {recent[-1]['loss']:.3f}")
                at_point = int(state.done * recipe.validations) > int(before * recipe.validations)
                if at_point or int(state.done * _LOG_ROWS) > int(before * _LOG_ROWS):
                    if writes:
                        self._log(recent, review=at_point)
                    recent = []
                if at_point or time.monotonic() - saved > _CHECKPOINT_SECONDS:
                    saved = self._checkpoint()
        if writes and state.log:
            records.save_curves(self.folder, state.log)

    def _draw(self, step: int) -> tuple[torch.Tensor, Targets]:
        state, recipe = self.state, self.state.recipe
        # Batches are drawn ahead, so where steps set the schedule, the clock must not come in.
        done = state.done if state.options.minutes else step / (recipe.epochs * self.epoch_steps)
        rank, ranks = self.accelerator.process_index, self.accelerator.num_processes
        draw = Draw(state.options.seed or 0, step, rank, ranks, done)
        return self.sampler.draw(recipe.step_crops, draw)

    def _done(self, step_seconds: float) -> float:
        """Return the share of the schedule that has passed, by steps or by the clock."""
        state = self.state
        if state.options.minutes is None:
            return self.learner.steps / (state.recipe.epochs * self.epoch_steps)
        # What is left of the schedule is spread over the time that is left for steps, so
        # neither start-up nor validation skips any of it.
        budget = state.options.minutes * 60
        left = budget - self._elapsed() - min(self._validation_cost(), budget / 4)
        own = torch.tensor([left, step_seconds], device=self.accelerator.device)
        left, step_seconds = self.accelerator.reduce(own, "mean").tolist()
        return 1 - (1 - state.done) * left / (left + step_seconds) if left > 0 else 1.0

    def _elapsed(self) -> float:
        return time.monotonic() - self.began

    def _validation_cost(self) -> float:
        """Expect the last validation's seconds or, at first, a third of training's per pixel."""
        if self.state.validation_seconds:
            return self.state.validation_seconds[-1]
        return self._val_pixels / (self.learner.steps * self._step_pixels) * self._elapsed() / 3

    def _can_afford_validation(self) -> bool:
        state = self.state
        if state.options.minutes is None or state.done >= 1:
            return True
        spent = sum(state.validation_seconds) + self._validation_cost()
        return spent <= _VALIDATION_SHARE * state.options.minutes * 60

    def _log(self, recent: list[dict[str, float]], *, review: bool) -> None:
        """Record the stretch just trained."""
        steps = self.learner.steps
        row = {"step": steps, "epoch": steps / self.epoch_steps, "minutes": self._elapsed() / 60}
        row |= {key: float(np.mean([losses[key] for losses in recent])) for key in recent[-1]}
        row["lr"] = recent[-1]["lr"]
        self.state.log.append(row)
        if review:
            self._review(row)
        records.save_metrics(self.folder, self.state.log)

    def _review(self, row: dict[str, float]) -> None:
        """Validate, and save the weights if they are the best."""
        state, began = self.state, self._elapsed()
        card = replace(state.card, training=state.card.training | {"steps": row["step"]})
        line = f"{state.done:4.0%}  epoch {row['epoch']:5.1f}  {row['minutes']:5.1f} min"
        line += f"  loss {row['loss']:.3f}"
        keep = self.val is None
        if self.val and self._can_afford_validation():
            found = self._detect(self.val)
            result = score(self.val, found.table())
            row["map"] = result.map
            keep = state.best is None or result.map >= state.best - _NEAR_TIE
            line += f"  mAP {100 * result.map:.1f}{'  (kept)' if keep else ''}"
            if keep:
                state.best, card = result.map, self._explain(card, self.val, found, result)
            state.validation_seconds += (self._elapsed() - began,)
        if keep:
            save_weights(self.folder / WEIGHTS_FILE, self.learner.average, card)
        state.history.append(row)
        if self.progress:
            say(line)

    def _detect(self, val: Dataset) -> Detections:
        card = self.state.card
        on_cpu = self.accelerator.device.type == "cpu"
        detector = TorchDetector(
            self.learner.average, card, torch.float32 if on_cpu else torch.half
        )
        search = Search(detector, Tiling.for_model(card.running), Merging(), SCORING_SCORE)
        found = survey(files(val.images, parse_bands(card.bands)), search, Viewing())
        require(not found.failed, " ".join(found.failed.values()))
        return found

    def _explain(self, card: Card, val: Dataset, found: Detections, result: Evaluation) -> Card:
        """Write the report on the best weights so far, and return their card."""
        table = found.table()
        thresholds = None
        if self.held_out:
            thresholds = best_thresholds(Breakdown(val, table), len(card.classes))
            table = replace(table, scores=calibrated(found.boxes, thresholds).scores)
        save_report(self.folder / records.REPORT_FILE, result, val, table, parse_bands(card.bands))
        running = replace(card.running, thresholds=thresholds)
        return replace(card, score=result.summary(), running=running)

    def _checkpoint(self) -> float:
        now = time.monotonic()
        if self.accelerator.is_main_process:
            self.state.seconds = now - self.began
            save_checkpoint(self.folder, self.state, self.learner.state())
        return now
