"""Publishing: keeping a target outside the store level with a step's rows. Each kind of target has a module."""
