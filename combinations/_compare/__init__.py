"""`compare_with` and `record`, and the walk over nested values that the assertions share.

    _api          the public functions
    _comparison   what happens before, around and after a compared case
    _verdict      decides, and runs the test again with a `_probe` (`_runs`) where that takes it
    _seeds        gives each rank its random numbers
    _references   runs a reference, and caches it
    _recording    what one process recorded; `_storage` keeps its arrays
    _joining      puts the ranks' recordings together
    _distance     the tolerance rule; `_floors` measures its part of it, with `_noise`
    _differences  finds what differs; `_patterns` says how, and `_wording` writes the message
    _blame        names the module, from the `_trace` of watched runs (`_layers`, `_matching`)
    _tree, _walk  nested values as NumPy arrays, through each framework's reader (`_readers`)

Importing `combinations` must not import NumPy, so the modules that need it are imported on use.
"""
