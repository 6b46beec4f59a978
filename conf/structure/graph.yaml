# @package _global_
# edges=graph and edges=neighbours select this file, which turns on defaults in combinations.yaml.
