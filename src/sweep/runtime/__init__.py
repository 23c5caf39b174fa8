"""The only importer of Ray: clusters, Tune adapters and the two modes."""
