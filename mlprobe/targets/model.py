"""The model in NumPy: dense layers with ReLU between them, as one flat float32 vector."""

from itertools import pairwise

import numpy as np

from mlprobe.targets.data import Rows
from mlprobe.targets.work import Work


def layers(work: Work, flat: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Views of each layer's weights (inputs by outputs) and biases."""
    views, start = [], 0
    for inputs, outputs in pairwise(work.widths):
        middle = start + inputs * outputs
        views.append((flat[start:middle].reshape(inputs, outputs), flat[middle : middle + outputs]))
        start = middle + outputs
    return views


def flatten(arrays: list[np.ndarray]) -> np.ndarray:
    """The inverse of `layers`, given weights and biases in turn."""
    return np.concatenate([array.ravel() for array in arrays])


def initial(work: Work) -> np.ndarray:
    """He's initialization. Without hidden layers there is no symmetry to break, so zeros."""
    flat = np.zeros(work.parameters, np.float32)
    if work.hidden_layers:
        random = np.random.default_rng([work.seed, 1])
        for weights, _ in layers(work, flat):
            random.standard_normal(dtype=np.float32, out=weights)
            weights *= np.float32((2 / len(weights)) ** 0.5)
    return flat


def gradient(work: Work, flat: np.ndarray, rows: Rows) -> np.ndarray:
    """The gradient of the mean loss over `rows`."""
    model = layers(work, flat)
    *inputs, logits = _forward(model, rows.x)
    error = np.exp(_log_probabilities(logits))
    error[np.arange(len(rows.y)), rows.y] -= 1
    error = error[:, -logits.shape[1] :] / np.float32(len(rows.y))
    result = np.empty_like(flat)
    for depth, (weights, biases) in reversed(list(enumerate(layers(work, result)))):
        np.matmul(inputs[depth].T, error, out=weights)
        error.sum(axis=0, out=biases)
        if depth:
            error = (error @ model[depth][0].T) * (inputs[depth] > 0)
    return result


def evaluate(work: Work, flat: np.ndarray, rows: Rows) -> tuple[float, float]:
    """Mean cross-entropy, and accuracy."""
    scores = _log_probabilities(_forward(layers(work, flat), rows.x)[-1])
    loss = -scores[np.arange(len(rows.y)), rows.y].mean(dtype=np.float64)
    return float(loss), float((scores.argmax(axis=1) == rows.y).mean())


def _forward(model: list[tuple[np.ndarray, np.ndarray]], x: np.ndarray) -> list[np.ndarray]:
    activations = [x]
    for depth, (weights, biases) in enumerate(model, start=1):
        output = activations[-1] @ weights
        output += biases
        activations.append(np.maximum(output, 0, out=output) if depth < len(model) else output)
    return activations


def _log_probabilities(logits: np.ndarray) -> np.ndarray:
    if logits.shape[1] == 1:  # a sigmoid is a softmax against a logit of zero
        logits = np.hstack([np.zeros_like(logits), logits])
    shifted = logits - logits.max(axis=1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
