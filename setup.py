"""Packaging for strategy-combinations."""

import pathlib

import setuptools

PACKAGES = ["combinations", "device", "strategies"]
BACKENDS = ["numpy", "tensorflow", "jax", "torch"]
READERS = ["tensorflow", "jax", "torch", "keras"]

setuptools.setup(
    name="strategy-combinations",
    version="0.1.0",
    description="Run one test over a matrix of values, modes and distribution strategies.",
    long_description=(pathlib.Path(__file__).parent / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="Apache-2.0",
    python_requires=">=3.10",
    packages=setuptools.find_packages(include=[*PACKAGES, *(f"{name}.*" for name in PACKAGES)]),
    package_data={"": ["py.typed", "*.css", "*.html", "*.js"]},
    install_requires=["absl-py>=2.0", "cloudpickle>=2.2", "numpy>=1.24", "six>=1.16"],
    extras_require={
        "tensorflow": ["tensorflow>=2.18", "tf-keras>=2.18"],
        "jax": ["jax>=0.6.2", "optax>=0.2"],
        "torch": ["torch>=2.8"],
        "test": [
            "anyio",
            "coverage>=7.9",
            "django",
            "filelock",
            "hypothesis>=6.100",
            "mypy",
            "playwright",
            "pyfakefs",
            "pytest>=8",
            "pytest-asyncio",
            "pytest-benchmark",
            "pytest-check",
            "pytest-cov",
            "pytest-django",
            "pytest-mock",
            "pytest-regressions",
            "pytest-repeat",
            "pytest-rerunfailures",
            "pytest-testmon",
            "pytest-timeout",
            "pytest-xdist>=3.8",
            "setuptools>=70.1",
            "syrupy",
        ],
    },
    entry_points={
        "combinations.backends": [
            f"{name} = strategies._backends._{name}:BACKEND" for name in BACKENDS
        ],
        "combinations.readers": [
            f"{name} = strategies._readers._{name}:READER" for name in READERS
        ],
        "pytest11": ["combinations = combinations._pytest_plugin"],
    },
    # On a file system that ignores case, the default folder would be the BUILD file.
    options={"build": {"build_base": ".build"}},
    classifiers=[
        "Framework :: Pytest",
        "Programming Language :: Python :: 3",
        "Topic :: Software Development :: Testing",
        "Typing :: Typed",
    ],
)
