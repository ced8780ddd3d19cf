"""Advanced dataflow on a distributed KVStore: MXNet's Gluon."""
