"""The write, as a Python tool and as a command. The run copies this file beside the config.

A write keeps a connection to the test open for as long as it runs, so the test also sees the end of one that is killed.
"""

import json
import os
import socket
import sys
import time


def report_start(service: str, version: str) -> socket.socket:
    report = {"service": service, "version": version, "pid": os.getpid(), "began": time.time()}
    connection = socket.create_connection(("127.0.0.1", int(os.environ["CHAOS_PORT"])))
    connection.sendall(json.dumps(report).encode() + b"\n")
    return connection


async def deploy(service: str, seconds: float, version: str = "latest") -> str:
    """Deploy a version of a service."""
    import asyncio  # importing it at the top would make the command slow to start

    with report_start(service, version) as connection:
        await asyncio.sleep(seconds)
        connection.sendall(b"completed\n")
    return "Deployed."


async def deploy_hosts(service: str, seconds: float, account: str, hosts: int) -> str:
    """Deploy a service on some of an account's hosts."""
    return await deploy(service, seconds)


def main(service: str, seconds: str, version: str) -> None:
    with report_start(service, version) as connection:
        time.sleep(float(seconds))
        connection.sendall(b"completed\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
