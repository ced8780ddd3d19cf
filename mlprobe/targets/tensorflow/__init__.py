"""Advanced dataflow on parameter servers: TensorFlow's ParameterServerStrategy."""
