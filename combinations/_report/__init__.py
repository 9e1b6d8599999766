"""Records what happened to each case, and tells it at the end of the run.

unittest_run, pytest_run   listen to a runner, in its own process, and build a `record.Report`
record                     the report as data, and its JSON form
causes, explanation        find and word the values that separate failures from passes
summary                    the lines for the terminal
rerun                      the command that runs one case again
destination, page          the report's file, and its HTML form
merge                      the command that joins the reports of shards
"""
