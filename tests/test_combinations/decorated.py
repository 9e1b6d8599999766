"""Builds a class whose one test is under generate and other decorators."""

import functools

from absl.testing import parameterized

from combinations import combine, generate

TWO = combine(x=[1, 2])


def passing_through(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def case_with(body, matrix=TWO, below=(), above=(), base=parameterized.TestCase):
    """Returns a class whose one test is `body`, with decorators on either side of generate."""

    def decorate(function):
        for decorator in (*below, generate(matrix), *above):
            function = decorator(function)
        return function

    class Case(base):
        test = decorate(body)

    return Case
