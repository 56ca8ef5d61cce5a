"""A campaign's workers on Dask distributed, which is imported only when a cluster is used."""
