from support.s3 import s3_port
from support.spark import connect_server, spark, standalone

__all__ = ["connect_server", "s3_port", "spark", "standalone"]
