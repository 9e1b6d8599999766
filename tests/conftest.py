import gc


def pytest_collection_finish():
    # The collected tests live to the end, and to search them slows the garbage collector.
    gc.freeze()
