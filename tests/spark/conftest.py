from support.spark import connect_server, spark, standalone

__all__ = ["connect_server", "spark", "standalone"]
