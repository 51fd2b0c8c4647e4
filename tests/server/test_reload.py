import pytest

from tests.support.servers import eventually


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
