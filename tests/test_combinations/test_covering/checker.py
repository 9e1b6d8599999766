"""Brute-force checks that share no code with what they check, and random models to feed them."""

import inspect
import itertools

from hypothesis import settings
from hypothesis import strategies as st

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=60)


def axes_of(*sizes):
    return {f"k{number:03}": list(range(size)) for number, size in enumerate(sizes)}


def predicate(keys, test):
    """Returns a predicate that has `keys` as its parameters, and passes their values to `test`."""

    def allows(*values):
        return test(*values)

    kind = inspect.Parameter.POSITIONAL_ONLY
    allows.__signature__ = inspect.Signature([inspect.Parameter(key, kind) for key in keys])
    return allows


def chain(axes, test):
    """Returns a predicate on each two neighbouring axes."""
    return [predicate(keys, test) for keys in itertools.pairwise(axes)]


def is_valid(row, where):
    return all(each(*(row[key] for key in inspect.signature(each).parameters)) for each in where)


def valid_rows(axes, where):
    rows = [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
    for each in where:
        keys = list(inspect.signature(each).parameters)
        rows = [row for row in rows if each(*(row[key] for key in keys))]
    return rows


def tuples_in(rows, strength):
    return {held for row in rows for held in itertools.combinations(sorted(row.items()), strength)}


def all_tuples(axes, strength):
    items = [[(key, value) for value in axes[key]] for key in sorted(axes)]
    chosen = itertools.combinations(items, strength)
    return {each for some in chosen for each in itertools.product(*some)}


@st.composite
def constrained_models(draw):
    """Draws axes, and predicates that each ban some values of up to three keys."""
    axes = axes_of(*draw(st.lists(st.sampled_from([3, 2, 4, 1]), min_size=3, max_size=6)))
    random = draw(st.randoms(use_true_random=True))
    where = []
    for _ in range(random.randint(1, 5)):
        keys = random.sample(list(axes), random.choice([1, 2, 2, 2, 3, 3]))
        share = random.choice([0.1, 0.3, 0.5])
        every = itertools.product(*(axes[key] for key in keys))
        banned = {values for values in every if random.random() < share}
        where.append(predicate(keys, lambda *values, banned=banned: values not in banned))
    return axes, where
