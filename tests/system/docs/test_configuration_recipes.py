"""The recipes for defaults, list files and the environment."""

from harness.recipes import claim_addresses, recipe, serve
from harness.streams import exchange, transfer

HOST = "127.0.0.1"


def test_defaults(pool_arknetd, private_net, directory):
    net, text = private_net, recipe("recipes.md", "Set a key for every endpoint")
    [(member, _)] = claim_addresses(net, text)
    for port in 5432, 80:
        net.listen((member, port))
    daemon = serve(pool_arknetd, net, directory, text + 'drain_timeout = "20ms";')

    assert net.is_refused((HOST, 6432)) and net.is_refused((HOST, 7007))
    client = net.connect((HOST, 7007), source=member)
    transfer(client, client, b"x")
    net.connect((HOST, 8080))
    net.connect((HOST, 6432), source=member)
    daemon.control.wait_for_sessions(3)


def test_list_files(pool_arknetd, private_net, directory):
    net, text = private_net, recipe("recipes.md", "Keep addresses in files")
    servers = [net.listen((HOST, port)) for port in (81, 82)]
    (directory / "blocked.txt").write_text("")
    (directory / "upstreams.txt").write_text(f"{HOST}:81\n")
    daemon = serve(pool_arknetd, net, directory, text + 'drain_timeout = "20ms";')
    exchange(net.connect((HOST, 8080), source="127.0.0.2"), net.accept(servers[0]))

    for name, entry in ("blocked.txt", "127.0.0.2"), ("upstreams.txt", f"{HOST}:82"):
        (directory / "new").write_text(entry)
        (directory / "new").rename(directory / name)
    daemon.control.ask("reload")
    assert net.is_refused((HOST, 8080), source="127.0.0.2")
    exchange(net.connect((HOST, 8080)), net.accept(servers[1]))


def test_environment(pool_arknetd, private_net, directory):
    net, path = private_net, directory / "recipe.conf"
    text = recipe("recipes.md", "Take settings from the environment")
    path.write_text(text + 'drain_timeout = "20ms";')
    server = net.listen(("127.0.0.2", 5432))
    pool_arknetd(arguments=["-c", path], net=net,
                 environment={"PORT": None, "DB_HOST": "127.0.0.2", "DB_SESSIONS": 1})
    exchange(net.connect((HOST, 6432)), net.accept(server))
    assert net.is_refused((HOST, 6432))
