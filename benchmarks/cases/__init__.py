"""One module per benchmark group, each with a function `generate_cases(config)`.

Peer libraries are imported lazily and built only by `Workload.build_peers`, so that
`benchmarks.compare` runs without them.
"""
