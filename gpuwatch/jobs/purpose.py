"""Weighs what a command line says a program is for: training, serving, something else, or the CPU by choice."""

import re
from collections.abc import Mapping
from itertools import pairwise
from typing import Literal

from gpuwatch.jobs.command import Command
from gpuwatch.jobs.devices import hides_on_purpose

Purpose = Literal["training", "serving", "other"]

_WORDS: dict[Purpose, re.Pattern[str]] = {
    "training": re.compile(
        r"(?:pre|re|post)?train(?:er|ing|val)?|fine?tun(?:e|er|ing)|tune|fit|learn(?:er)?|distill(?:ation)?"
        r"|sft|dpo|ppo|grpo|rlhf|dqn|dreambooth"
    ),
    "serving": re.compile(
        r"(?:run|web|api|http|model)?server|serv(?:e|ing|ice)|api|app|web(?:ui|app|chat)?|ui|gui|gradio|daemon|bot|chat(?:bot)?"
        r"|consumer|handler|endpoint|gateway"
    ),
    "other": re.compile(
        r"pre_?process(?:ing|or)?|postprocess|prep(?:are|ro)?|process|(?:pre)?tokeni[sz]e|binarize|convert|export"
        r"|extract|download|build|make|create|dump|pack|merge|split|filter|dedup|clean|resize|augment|cache|index"
        r"|quanti[sz]e|eval(?:uate|uation|uator)?|val(?:idate|idation)?|tests?|score|metrics|infer(?:ence)?"
        r"|predict(?:ion)?|generate|gen|sample|decode|embed|encode|transcribe|translate|detect|demo|render"
        r"|bench(?:mark)?|profile|plot|visuali[sz]e|analy[sz]e|analysis|compute|simulate|enjoy|play"
        r"|actors?|rollouts?|collect(?:or)?|selfplay|ps"
    ),
}
_CPU_MODELS = re.compile(r"tokeni[sz]er|bpe|spm|sentencepiece|xgb(?:oost)?|lgbm?|lightgbm|catboost|sklearn|svm|kmeans")
_MODE_OPTIONS = ("mode", "phase", "stage", "task", "job_type", "run_type", "opr", "action", "job_name", "role")
_TRAINING_SWITCHES = ("train", "do_train", "is_training", "is_train")
_EVALUATION_SWITCHES = ("do_eval", "do_predict", "evaluate", "eval", "test", "predict", "inference")
_NOT_TRAINING_OPTION = re.compile(r"(?:eval|test|predict|inference|preprocess|prepare_data)_only|only_(?:eval|test)")
_SCHEDULE_OPTION = re.compile(r"(?:\w+_)?epochs|lr|learning_rate")
_TRAINING_OPTION = re.compile(
    r"(?:\w+_)?(?:epochs?|lr|learning_rate|optimizer|weight_decay|warmup(?:_\w+)?|(?:max|total|num)_(?:time)?steps"
    r"|max_iters?|grad(?:ient)?_accum\w*)|(?:do_|is_)?train(?:ing)?(?:_\w+)?|\w+_train_\w+|algo?|solver"
)
_MODEL_OPTION = re.compile(r"model(?:_\w+)?|arch|net(?:work)?|backbone")
_DATA_OPTION = re.compile(r"data(?:set)?(?:_\w+)?")
_TRAINING_CONFIG = re.compile(
    r"(?:^|[/=_-])(?:pre)?train[\w-]*\.(?:json|ya?ml|toml|gin|cfg|py)$|finetune[\w-]*\.ya?ml$"
)

_NO = ("0", "false", "no", "off", "none")
_YES = ("", "1", "true", "yes")
_DEVICE_OPTION = re.compile(r"device|gpu|cuda|(?:gpu|device|cuda)_(?:ids?|device)")  # to Lightning, --devices -1 is all
_AUXILIARY_DEVICE = re.compile(r"offload|map_location|(?:data|buffer|storage|cache|ema|eval|env|sim|reward|ref)_device")
_CPU_SWITCH = re.compile(r"(?:use_|force_|only_|on_)?cpu(?:_only)?|(?:no|disable)_?(?:use_)?(?:cuda|gpus?|accel)")
_GPU_SWITCH = re.compile(r"use_(?:cuda|gpu)|(?:num|n)_?gpus?")


def purpose_by_name(command: Command) -> Purpose | None:
    """A switch, a subcommand or a mode decides, else the first telling word of the name, else the script's folder."""
    name = _words(command.program.rpartition(".")[2] if command.is_module else command.program)
    if any(map(_CPU_MODELS.fullmatch, name)) or _refuses_to_train(command.options):
        return "other"
    if _asks_to_train(command.options):
        return "training"
    modes = [word for option in _MODE_OPTIONS for word in _words(command.options.get(option, ""))]
    surroundings = _words(command.program.rpartition(".")[0] if command.is_module else command.folder)[-1:]
    # "detect" in `yolo detect train` and "embed" in `embed_server.py` only qualify the word that matters.
    for words in (command.verbs, modes, name):
        found = [purpose for word in words for purpose, pattern in _WORDS.items() if pattern.fullmatch(word)]
        if "training" in found and (words is not name or found[0] != "other"):
            return "training"
        # A script called test.py that is given epochs or a learning rate trains all the same.
        if found and not (words is name and any(map(_SCHEDULE_OPTION.fullmatch, command.options))):
            return "serving" if "serving" in found else "other"
    if any(command.options.get(name) in _YES for name in _EVALUATION_SWITCHES):
        return "other"
    places: tuple[Purpose, ...] = ("training", "serving")
    return next((purpose for purpose in places if any(map(_WORDS[purpose].fullmatch, surroundings))), None)


def training_arguments(command: Command) -> list[str]:
    """Signs of training among the arguments. Only the names of options are repeated, never their values."""
    options = [name for name, value in command.options.items() if value not in _NO]
    signs = [f"its option {name}" for name in options if _TRAINING_OPTION.fullmatch(name)][:2]
    if any(map(_MODEL_OPTION.fullmatch, options)) and any(map(_DATA_OPTION.fullmatch, options)):
        signs.append("a model and a dataset among its arguments")
    if any(_TRAINING_CONFIG.search(argument[-200:]) for argument in command.arguments):
        signs.append("a training config among its arguments")
    return signs


def listens(command: Command) -> bool:
    return any(option in command.options for option in ("port", "listen", "server_port", "http_port", "bind"))


def cpu_choice(command: Command, env: Mapping[str, str]) -> str | None:
    """How the owner asked for the CPU, if they did. `--gpus 0` is no such request: it often means the first GPU."""
    if any(pair == ("model.device", "cpu") for pair in pairwise(word.lower() for word in command.arguments)):
        return "MODEL.DEVICE cpu"
    for name, value in command.options.items():
        names_the_cpu = re.fullmatch(r"/?cpu(?::0)?", value) and not _AUXILIARY_DEVICE.search(name)
        if names_the_cpu or (value == "-1" and _DEVICE_OPTION.fullmatch(name)):
            return f"--{name} {value}"
        if _CPU_SWITCH.fullmatch(name) and value not in _NO and (value == "1" or not value.isdigit()):
            return f"--{name}"
        if (_GPU_SWITCH.fullmatch(name) and value in _NO) or (name in ("cuda", "gpu") and value in ("false", "none")):
            return f"--{name} {value}"
    if hides_on_purpose(env.get("CUDA_VISIBLE_DEVICES")):
        return f"CUDA_VISIBLE_DEVICES={env['CUDA_VISIBLE_DEVICES']}"
    for name in ("JAX_PLATFORMS", "JAX_PLATFORM_NAME", "PJRT_DEVICE", "DS_ACCELERATOR", "KERAS_TORCH_DEVICE"):
        if env.get(name, "").lower().partition(",")[0] == "cpu":
            return f"{name}=cpu"
    return "ACCELERATE_USE_CPU=true" if is_on(env.get("ACCELERATE_USE_CPU")) else None


def is_on(value: str | None) -> bool:
    return value is not None and value.strip().lower() not in ("", *_NO)


def _refuses_to_train(options: Mapping[str, str]) -> bool:
    switched_off = any(options.get(name) in _NO for name in _TRAINING_SWITCHES)
    return switched_off or any(
        _NOT_TRAINING_OPTION.fullmatch(name) and value in _YES for name, value in options.items()
    )


def _asks_to_train(options: Mapping[str, str]) -> bool:
    return any(options.get(name) in _YES for name in _TRAINING_SWITCHES)


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name[:200])]
