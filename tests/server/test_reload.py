import psutil
import pytest

from tests.support.servers import CHAT, eventually


def config(preset):
    return f"upstream: ${{UPSTREAM}}\ndefault_policy: {preset}\n"


async def policy_in_force(proxy):
    return (await proxy.chat()).headers["X-Trimline-Policy"]


async def test_a_configmaps_symlink_swap_is_followed(serve):
    proxy = await serve(config("chat"))
    folder = proxy.config.parent
    for count, preset in enumerate(["agent", "rag"], 1):
        (folder / f"..{preset}").mkdir()
        (folder / f"..{preset}" / "config.yaml").write_text(config(preset))
        (folder / "..next").symlink_to(f"..{preset}")
        (folder / "..next").replace(folder / "..data")
        if count == 1:
            (folder / "link").symlink_to("..data/config.yaml")
            (folder / "link").replace(proxy.config)
        await eventually(lambda count=count: len(proxy.log("config_reloaded")) == count)
        assert await policy_in_force(proxy) == preset


@pytest.mark.parametrize(
    ("bad", "cause"), [("default_polcy: rag", "default_policy"), ("", "empty"), (None, "cannot read")]
)
async def test_a_bad_file_keeps_the_old_policies_and_says_so_until_it_is_mended(serve, bad, cause):
    proxy = await serve(config("chat"))
    proxy.config.unlink() if bad is None else proxy.config.write_text(bad)
    (failure,) = await eventually(lambda: proxy.log("config_reload_failed"))
    assert cause in failure["errors"][0]
    assert (await policy_in_force(proxy), await proxy.metric("config_ok")) == ("chat", 0)
    proxy.config.write_text(config("agent"))
    await eventually(lambda: proxy.log("config_reloaded"))
    assert (await policy_in_force(proxy), await proxy.metric("config_ok")) == ("agent", 1)


async def serve_with_files(serve, tmp_path, *arguments, **files):
    folder = tmp_path / "policies"
    folder.mkdir()
    for name, text in files.items():
        (folder / f"{name}.yaml").write_text(text)
    config = "admin_key: admin\npolicies_dir: ../policies\nteams: {a: {policy: first}, b: {policy: second}}"
    return await serve(config, *arguments), folder


async def policy_and_outcome(proxy, team):
    headers = (await proxy.chat(path=f"/t/{team}{CHAT}", headers={"Connection": "close"})).headers
    return headers["X-Trimline-Policy"], headers["X-Trimline-Outcome"]


@pytest.mark.parametrize("bad", ["mode: sometimes", "", None], ids=["wrong", "emptied", "deleted"])
async def test_a_bad_policy_file_keeps_its_last_good_version_and_blocks_no_other(serve, tmp_path, bad):
    proxy, folder = await serve_with_files(serve, tmp_path, first="mode: shadow", second="mode: enforce")
    (folder / "first.yaml").unlink() if bad is None else (folder / "first.yaml").write_text(bad)
    (refusal,) = await eventually(lambda: proxy.log("policy_refused"))
    assert (refusal["policy"], refusal["using"]) == ("first", "last_good_version")

    (folder / "second.yaml").write_text("mode: off")
    await eventually(lambda: len(proxy.log("config_reloaded")) == 2)
    assert [await policy_and_outcome(proxy, team) for team in "ab"] == [("first", "shadow"), ("second", "off")]
    assert (await proxy.metric("config_ok"), await proxy.metric("policy_refused", policy="first")) == (0, 1)


async def test_a_policy_can_change_while_the_one_that_it_extends_is_bad(serve, tmp_path):
    proxy, folder = await serve_with_files(serve, tmp_path, first="mode: shadow", second="extends: first")
    (folder / "first.yaml").write_text("mode: sometimes")
    await eventually(lambda: proxy.log("policy_refused"))
    assert await policy_and_outcome(proxy, "b") == ("second", "shadow")

    (folder / "second.yaml").write_text("extends: first\nmode: off")
    await eventually(lambda: len(proxy.log("config_reloaded")) == 2)
    assert [await policy_and_outcome(proxy, team) for team in "ab"] == [("first", "shadow"), ("second", "off")]
    assert [each["policy"] for each in proxy.log("policy_refused")] == ["first"]


async def test_a_main_file_that_names_a_missing_policy_waits_for_its_file(serve, tmp_path):
    proxy, folder = await serve_with_files(serve, tmp_path, first="mode: shadow", second="mode: shadow")
    proxy.config.write_text(proxy.config.read_text().replace("first", "third"))
    (failure,) = await eventually(lambda: proxy.log("config_reload_failed"))
    assert 'unknown policy "third"' in failure["errors"][0]
    assert await policy_and_outcome(proxy, "a") == ("first", "shadow")

    (folder / "third.yaml").write_text("mode: off")
    await eventually(lambda: proxy.log("config_reloaded"))
    assert await policy_and_outcome(proxy, "a") == ("third", "off")


async def test_a_policy_file_that_is_bad_at_the_start_gives_lossless_until_it_is_fixed(serve, tmp_path):
    proxy, folder = await serve_with_files(serve, tmp_path, first="mode: sometimes", second="mode: shadow")
    assert [await policy_and_outcome(proxy, team) for team in "ab"] == [("lossless", "unchanged"), ("second", "shadow")]
    (refusal,) = await eventually(lambda: proxy.log("policy_refused"))
    assert refusal["using"] == "lossless" and "first.yaml:1: mode" in refusal["errors"][0]
    assert "first.yaml:1" in proxy.stderr.read_text() and await proxy.metric("policy_refused") == 1

    (folder / "first.yaml").write_text("mode: off")
    await eventually(lambda: proxy.log("config_reloaded"))
    assert await policy_and_outcome(proxy, "a") == ("first", "off")
    assert (await proxy.metric("config_ok"), await proxy.metric("policy_refused")) == (1, 0)


async def test_a_worker_that_restarts_has_the_last_good_version_too(serve, tmp_path):
    proxy, folder = await serve_with_files(serve, tmp_path, "--workers", "2", first="mode: shadow", second="mode: off")
    (folder / "first.yaml").write_text("mode: sometimes")
    await eventually(lambda: len(proxy.log("policy_refused")) == 2, 60)
    children = psutil.Process(proxy.process.pid).children()
    next(child for child in children if "spawn_main" in " ".join(child.cmdline())).kill()
    await eventually(lambda: len(proxy.log("policy_refused")) == 3, 60)
    assert {each["using"] for each in proxy.log("policy_refused")} == {"last_good_version"}
