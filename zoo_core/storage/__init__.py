"""Object storage: `s3://` and `obs://` wherever a path may stand."""
