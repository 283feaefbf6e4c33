# SPDX-License-Identifier: MIT
"""The commands that the chart's containers and probes run."""

import argparse
import logging
import sys
from pathlib import Path

from . import driver, metrics


def main() -> int:
    parser = argparse.ArgumentParser(prog="python3 -m shmd_csi")
    commands = parser.add_subparsers(dest="command", required=True)
    serve = commands.add_parser("driver", help="answer the kubelet")
    serve.add_argument("--node", required=True, help="this node's name")
    serve.add_argument("--tenants", default="{}", help='the chart\'s value "tenants", as JSON')
    serve.add_argument("--all-tenants", action="store_true", help="renew those without pods too")
    probe = commands.add_parser("probe", help="succeed if the kubelet has registered the driver")
    for command in serve, probe:
        command.add_argument("--kubelet", type=Path, default="/var/lib/kubelet", help="its folder")
    scrape = commands.add_parser("metrics", help="serve /metrics for Prometheus")
    scrape.add_argument("--address", required=True)
    scrape.add_argument("--port", type=int, required=True)
    arguments = parser.parse_args()

    logging.basicConfig(level=logging.INFO, format="%(message)s")
    if arguments.command == "probe":
        return 0 if driver.is_registered(arguments.kubelet) else 1
    if arguments.command == "driver":
        driver.serve(arguments.kubelet, arguments.node, arguments.tenants, arguments.all_tenants)
    else:
        metrics.serve(arguments.address, arguments.port)
    return 0


sys.exit(main())
