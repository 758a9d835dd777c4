"""Maps the top-level folders into the package, since other projects own their bare names."""

from setuptools import find_packages, setup

FOLDERS = ("agents", "agents/comparison", "configs", "wrappers")
MAPPED = {f"marionette_env.{folder.replace('/', '.')}": folder for folder in FOLDERS}

setup(
    packages=[*find_packages(include=["marionette_env", "marionette_env.*"]), *MAPPED],
    package_dir={"marionette_env": "marionette_env", **MAPPED},
    package_data={
        "marionette_env": ["py.typed"],
        "marionette_env.agents": ["*.safetensors"],
        "marionette_env.data": ["*.json"],
        "marionette_env.configs": ["*/*.toml"],
        "marionette_env.worlds": [
            "*.safetensors",
            "*/*.json",
            "*/*.safetensors",
            "arena/painter/*",
            "painters/*/*",
        ],
    },
    include_package_data=False,
)
