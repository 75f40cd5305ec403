"""Fits the towers, and predicts for models that they have not seen."""

import zlib
from collections.abc import Sequence

import torch
from torch import Tensor

from .measurements import Case
from .model import Batch, Ranker

STEPS = 300
TEMPERATURE = 0.1  # of the softened pick, as a logarithm of time
FIT = 1.0  # the weight of the predictions' error, beside the time that the pick loses
PRIOR = 1.0  # the weight of the parameters' squares, in cases: with few cases, the estimates stand


def loss_of(corrections: Tensor, batch: Batch) -> Tensor:
    """Summed over cases."""
    predicted = batch.log_estimate + corrections
    lost = batch.log_us - batch.log_us.where(batch.present, torch.inf).amin(1, keepdim=True)
    picked = (-predicted / TEMPERATURE).where(batch.present, -torch.inf).softmax(1)
    # An error that all of a case's candidates share changes no pick, and one in a hopeless candidate hardly any.
    share = (-lost).where(batch.present, -torch.inf).softmax(1)
    error = predicted - batch.log_us
    shared = (share * error).sum(1, keepdim=True)
    misfit = share * (smooth_abs(error - shared) + 0.1 * smooth_abs(shared))
    return (picked * lost).sum() + FIT * misfit.sum()


def smooth_abs(error: Tensor) -> Tensor:
    return (error.square() + 0.05**2).sqrt()


def train(cases: Sequence[Case]) -> Ranker:
    if len(targets := {case.target for case in cases}) > 1:
        raise ValueError(f"a model serves one target, but the measurements are of {sorted(targets)}")
    torch.manual_seed(0)
    ranker = Ranker(cases)
    for parameter in ranker.problem.last.parameters():
        torch.nn.init.zeros_(parameter)  # starts from the cost model
    batch = Batch(cases, ranker)
    optimiser = torch.optim.Adam(ranker.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.01, STEPS)
    for _ in range(STEPS):
        optimiser.zero_grad()
        prior = PRIOR * sum(parameter.square().sum() for parameter in ranker.parameters())
        torch.autograd.backward(loss_of(ranker(batch), batch) + prior)
        optimiser.step()
        schedule.step()
    return ranker


def predict(ranker: Ranker, cases: Sequence[Case]) -> None:
    batch = Batch(cases, ranker)
    for case, times in zip(cases, (batch.log_estimate + ranker(batch)).exp().tolist()):
        for timing, microseconds in zip(case.timings, times):
            timing.predicted_us = microseconds


def predict_withheld(cases: Sequence[Case], folds: int) -> None:
    """Each case is predicted by a ranker that was trained without its model."""
    models = sorted({case.model for case in cases}, key=lambda model: zlib.crc32(model.encode()))
    if len(models) < folds:
        raise ValueError(f"{folds} folds need as many names among the problems, but there are {len(models)}")
    for withheld in (set(models[fold::folds]) for fold in range(folds)):
        ranker = train([case for case in cases if case.model not in withheld])
        predict(ranker, [case for case in cases if case.model in withheld])
