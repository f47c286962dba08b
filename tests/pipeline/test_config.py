"""Presets, precedence and validation of the config."""

import pytest

from shortlist import ShortlistError
from shortlist.pipeline.config import PRESET_PATHS, Config, load_config
from shortlist.settings import validate_settings


@pytest.mark.parametrize("preset", PRESET_PATHS)
def test_a_preset_round_trips(preset):
    config = load_config(preset=preset)
    assert validate_settings(Config, config.model_dump()) == config


def test_options_override_the_file_which_overrides_the_preset(tmp_path):
    path = tmp_path / "shop.toml"
    path.write_text(
        'preset = "fast"\nseed = 3\n[data]\nhorizon = 5\nrepeats = "allow"\n'
        "[sources.ease]\nridge = 9\n[sources.rebuy]\nenabled = false\n"
        '[sources.slow]\nkind = "trending"\nhalf_life = 30\n'
    )
    config, preset = load_config(path, horizon="7d", seed=None), load_config(preset="fast")
    assert config.seed == 3
    assert config.data.horizon == "7d"
    assert config.data.repeats == "allow"
    assert config.sources["ease"] == preset.sources["ease"].model_copy(update={"ridge": 9})
    assert set(config.sources) ^ set(preset.sources) == {"rebuy", "slow"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sed = 1", "unknown key sed: did you mean 'seed'"),
        ("[ranker]\nleafs = 3", "unknown key ranker.leafs: did you mean 'leaves'"),
        ("[ranker]\nleaves = 1", "ranker.leaves is 1: .* 2"),
        ("[ranker]\ntrees = true", "ranker.trees: true is not"),
        ("[sources.ease]\nrige = 3", "unknown key sources.ease.rige: did you mean 'ridge'"),
        ("[sources.ease]\nridge = nan", "sources.ease.ridge is nan"),
        ("[sources.eas]", "no kind 'eas': did you mean 'ease'"),
        ('[ranker]\ncolumns = "trendng*"', "no component is named .*did you mean 'trending'"),
        ('[variants.v]\npool_without = "eas"', "variants.v: no component is named 'eas'"),
        (
            "".join(f"sources.s{index}.kind = 'popular'\n" for index in range(64)),
            "exceed the limit of 63",
        ),
        ("sources = 3", "as a table"),
        ("data = 3", "data is 3"),
        ('[data]\nhorizon = "soon"', "horizon 'soon' is invalid"),
        ('preset = "slow"', "no preset 'slow'"),
        ("seed = ", "cannot be read as UTF-8 TOML"),
    ],
)
def test_an_error_names_the_file_and_the_key(tmp_path, text, message):
    (tmp_path / "bad.toml").write_text(text)
    with pytest.raises(ShortlistError, match=rf"bad\.toml: .*{message}"):
        load_config(tmp_path / "bad.toml")
