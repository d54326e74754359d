"""A `fastdqn.Env`, which is traced into the backends' loops."""
