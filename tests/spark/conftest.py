from support.s3 import early_s3, s3_port
from support.spark import connect_server, spark, standalone

__all__ = ["connect_server", "early_s3", "s3_port", "spark", "standalone"]
