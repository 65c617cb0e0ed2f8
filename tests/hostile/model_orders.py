"""The states that the model may be in, where the order of operations or of payers is unknown."""

import pickle


def duplicate(model):
    return pickle.loads(pickle.dumps(model))


def variants(model):
    """The model, and a copy for each other way in which its last call may have been paid for."""
    doubts, model.doubts = model.doubts, []
    copies = [duplicate(model) for _ in doubts]
    for copy, (run, spent) in zip(copies, doubts, strict=True):
        copy.runs[run].spent = spent
    return [model, *copies]


def explanations(models, ops, outcomes):
    """Every state that one of `models` can reach by an order that gives just these outcomes.

    Two orders may give the same outcomes and leave different states. Later operations tell them
    apart, so all are kept.
    """
    states = [(frozenset(range(len(ops))), model) for model in models]
    for _ in ops:
        reached = []
        for left, model in states:
            for at in sorted(left):
                after = duplicate(model)
                if after.apply(ops[at]) != outcomes[at]:
                    continue
                for variant in variants(after):
                    if (left - {at}, vars(variant)) not in [(r, vars(m)) for r, m in reached]:
                        reached.append((left - {at}, variant))
        states = reached
    return [model for _, model in states]
