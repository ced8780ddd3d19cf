"""A Gluon worker. The optimizer runs on the KVStore's servers."""

from types import ModuleType
from typing import Any

import mxnet as mx
import numpy as np
from mxnet import autograd, gluon

from mlprobe.targets import data, model
from mlprobe.targets.assignment import Assignment
from mlprobe.targets.scorer import Scorer
from mlprobe.targets.work import Work


class LogisticLoss(gluon.HybridBlock):
    """Gluon's SigmoidBCELoss has the wrong gradient at a logit of zero, where training starts."""

    def hybrid_forward(self, ops: ModuleType, logits: Any, labels: Any) -> Any:
        return ops.Activation(logits, "softrelu") - logits * labels.reshape((-1, 1))


def build(work: Work) -> gluon.nn.HybridSequential:
    network = gluon.nn.HybridSequential()
    for depth, (weights, _) in enumerate(model.layers(work, model.initial(work))):
        inputs, outputs = weights.shape
        activation = "relu" if depth < work.hidden_layers else None
        layer = gluon.nn.Dense(outputs, activation, in_units=inputs)
        layer.initialize(mx.init.Zero())
        layer.weight.set_data(mx.nd.array(weights.T))
        network.add(layer)
    network.hybridize(static_alloc=True, static_shape=True)
    return network


def pulled(store: mx.kv.KVStore, parameters: list[gluon.Parameter]) -> np.ndarray:
    for key, parameter in enumerate(parameters):
        store.pull(key, parameter.data())
    return model.flatten([parameter.data().asnumpy().T for parameter in parameters])


def main() -> None:
    assignment = Assignment.from_environment()
    work = assignment.work
    rows, held_out = data.load(work, assignment.index)
    store = mx.kv.create(f"dist_{work.mode}")
    network = build(work)
    parameters = list(network.collect_params().values())
    trainer = gluon.Trainer(
        parameters, "sgd", {"learning_rate": work.lr}, kvstore=store, update_on_kvstore=True
    )
    loss_of = LogisticLoss() if work.task == "logreg" else gluon.loss.SoftmaxCELoss()
    loss_of.hybridize()
    store._barrier()  # MXNet has no public one

    scorer = Scorer(work, held_out) if assignment.index == 0 else None
    previous = mx.nd.zeros(1)
    for step in range(work.steps):
        batch = rows.batch(step, work.batch)
        x, y = mx.nd.array(batch.x), mx.nd.array(batch.y)
        with autograd.record():
            loss = loss_of(network(x), y)
        loss.backward()
        trainer.step(work.batch * work.workers)
        # These calls only queue work. Staying one step ahead keeps the engine fed and bounded.
        previous.wait_to_read()
        previous = loss
        if scorer:
            scorer.progress(step)
    mx.nd.waitall()
    store._barrier()
    if scorer:
        scorer.finish(pulled(store, parameters))
    store._barrier()


if __name__ == "__main__":
    main()
