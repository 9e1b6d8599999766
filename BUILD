load("@rules_python//python:defs.bzl", "py_library", "py_test")

package(default_visibility = ["//visibility:public"])

py_library(
    name = "combinations",
    srcs = glob(["combinations/**/*.py"]),
    data = glob(
        ["combinations/**"],
        exclude = [
            "**/*.py",
            "**/*.pyc",
        ],
    ),
    imports = ["."],
    deps = [
        "@pypi//absl_py",
        "@pypi//cloudpickle",
        "@pypi//numpy",
        "@pypi//six",
    ],
)

py_library(
    name = "device",
    srcs = glob(["device/**/*.py"]),
    imports = ["."],
)

py_library(
    name = "strategies",
    srcs = glob(["strategies/**/*.py"]),
    imports = ["."],
    deps = [
        ":combinations",
        ":device",
        "@pypi//numpy",
    ],
)

py_library(
    name = "test_support",
    testonly = True,
    srcs = glob(
        [
            "tests/**/*.py",
            "tools/*.py",
        ],
        exclude = ["**/*_test.py"],
    ),
    data = glob([
        "tests/**/*.json",
        "tests/**/*.toml",
        "docs/*.md",
    ]),
    visibility = ["//visibility:private"],
    deps = [
        ":strategies",
        "@pypi//coverage",
        "@pypi//hypothesis",
        "@pypi//pytest",
        "@pypi//pytest_xdist",
    ],
)

# One target for each test file that needs neither a framework nor a checkout.
[
    py_test(
        name = source[:-len(".py")],
        srcs = [source],
        main = source,
        shard_count = 2,
        deps = [":test_support"],
    )
    for source in glob(
        [
            "examples/*_test.py",
            "tests/**/*_test.py",
        ],
        exclude = [
            "**/*jax*",
            "**/*keras*",
            "**/*tensorflow*",
            "**/*torch*",
            "tests/test_project/**",
        ],
    )
]
