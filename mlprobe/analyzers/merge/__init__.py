"""Stage two: the nodes become one `Run`, with paired flows, roles and a training window."""
