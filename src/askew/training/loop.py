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

from askew.card import WEIGHTS_FILE
from askew.detection.pipeline import SCORING_SCORE, detect_scenes
from askew.detection.results import Detections
from askew.detection.windows import Tiling
from askew.evaluation.scoring import Evaluation, score
from askew.labels.types import Dataset
from askew.models.runtime import TorchDetector
from askew.models.weights import save_weights
from askew.scenes.sources import open_scenes
from askew.support.progress import bar, say
from askew.support.threads import ahead, cores
from askew.training.checkpoint import RunState, save_checkpoint
from askew.training.crops import CropSampler
from askew.training.learner import Learner

_CHECKPOINT_SECONDS = 60
_VALIDATION_SHARE = 0.1
"""Under a time budget, a validation point is passed over once they have taken this much."""


@dataclass(kw_only=True)
class Loop:
    folder: Path
    state: RunState
    learner: Learner
    sampler: CropSampler
    val: Dataset | None
    accelerator: Accelerator
    began: float
    """The monotonic time at which the run would have begun, had it never been stopped."""
    progress: bool

    @property
    def epoch_steps(self) -> int:
        recipe = self.state.recipe
        seen = recipe.batch * recipe.cropping.crop**2 * self.accelerator.num_processes
        return recipe.epoch_steps or max(50, math.ceil(self.sampler.pixels / seen))

    def run(self) -> None:
        state, learner, recipe = self.state, self.learner, self.state.recipe
        seed, rank = state.options.seed or 0, self.accelerator.process_index
        keys = ((seed, rank, step) for step in itertools.count(learner.steps))
        loaders = 1 if self.accelerator.device.type == "cpu" else min(cores(), 8)
        batches = ahead(lambda key: self.sampler.batch(recipe.batch, key), keys, loaders)
        saved = self._checkpoint()
        recent: list[dict[str, float]] = []
        with closing(batches), bar("Training", shown=self.progress) as display:
            while state.done < 1:
                recent.append(learner.step(*next(batches), state.done))
                before, state.done = state.done, self._done()
                epoch = learner.steps / self.epoch_steps
                display.show(state.done, f"epoch {epoch:.1f}  loss {recent[-1]['loss']:.3f}")
                at_point = int(state.done * recipe.validations) > int(before * recipe.validations)
                if at_point and self.accelerator.is_main_process:
                    self._review(recent)
                if at_point or time.monotonic() - saved > _CHECKPOINT_SECONDS:
                    saved = self._checkpoint()
                recent = [] if at_point else recent[-200:]

    def _done(self) -> float:
        """Return the share of the schedule that has passed, by steps or by the clock."""
        state = self.state
        if state.options.minutes is None:
            return self.learner.steps / (state.recipe.epochs * self.epoch_steps)
        budget = state.options.minutes * 60
        # Leave time for the last validation.
        budget -= min(max(state.validation_seconds[-1:], default=0), budget / 4)
        own = torch.tensor((time.monotonic() - self.began) / budget, device=self.accelerator.device)
        return min(1.0, max(state.done, self.accelerator.reduce(own, "mean").item()))

    def _review(self, recent: list[dict[str, float]]) -> None:
        """Log the stretch just trained, validate, and save the weights if they are the best."""
        state, steps = self.state, self.learner.steps
        elapsed = time.monotonic() - self.began
        row = {"step": steps, "epoch": steps / self.epoch_steps, "minutes": elapsed / 60}
        row |= {key: float(np.mean([losses[key] for losses in recent])) for key in recent[-1]}
        row["lr"] = recent[-1]["lr"]
        card = replace(state.card, training=state.card.training | {"steps": steps})
        line = f"{state.done:4.0%}  epoch {row['epoch']:5.1f}  {row['minutes']:5.1f} min"
        line += f"  loss {row['loss']:.3f}"
        costly = sum(state.validation_seconds) > _VALIDATION_SHARE * elapsed
        keep = self.val is None
        if self.val and not (state.options.minutes and costly and state.done < 1):
            result = self._validate(self.val)
            state.validation_seconds += (time.monotonic() - self.began - elapsed,)
            row["map"] = result.map
            keep = state.best is None or result.map >= state.best
            line += f"  mAP {100 * result.map:.1f}{'  (best)' if keep else ''}"
            if keep:
                state.best, card = result.map, replace(card, score=result.summary())
        if keep:
            save_weights(self.folder / WEIGHTS_FILE, self.learner.average, card)
        state.history.append(row)
        if self.progress:
            say(line)

    def _validate(self, val: Dataset) -> Evaluation:
        card = self.state.card
        on_cpu = self.accelerator.device.type == "cpu"
        detector = TorchDetector(
            self.learner.average, card, torch.float32 if on_cpu else torch.half
        )
        scenes = open_scenes({sample.name: sample.image for sample in val.samples if sample.image})
        found = detect_scenes(scenes, detector, Tiling.for_model(card.running), SCORING_SCORE)
        return score(val, Detections(found, card.classes).table())

    def _checkpoint(self) -> float:
        now = time.monotonic()
        if self.accelerator.is_main_process:
            self.state.seconds = now - self.began
            save_checkpoint(self.folder, self.state, self.learner.state())
        return now
