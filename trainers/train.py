"""`python -m trainers.train`: train a small model into a run folder, or resume one."""

import sys
from collections.abc import Sequence

from circuits.commands import run_command
from circuits.errors import Failure
from circuits.files import require_writable
from circuits.text import inert
from trainers.settings import FILES, TrainSettings

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with these arguments, and return its exit status."""
    return run_command("trainers.train", TrainSettings, _train, argv)


def _train(settings: TrainSettings, command: str) -> None:
    require_writable(settings.out, FILES)
    # The libraries take seconds to import, which `--help` should not pay.
    from circuits.devices import move, pick_device
    from circuits.models.architecture import parameter_count
    from circuits.progress import show_progress
    from trainers.folder import open_run
    from trainers.loop import Trainer
    from trainers.plan import make_plan
    from trainers.summary import closing_lines, finish, status, title

    plan, device = make_plan(settings, command), pick_device(settings.device)
    model = move(plan.config.architecture.build(settings.seed), device).train()
    with open_run(settings.out, plan.config) as folder:
        trainer = Trainer(plan, model, folder)
        first = trainer.step
        print(f"{title(plan)}: {parameter_count(model):,} parameters")
        print(plan.data.description, flush=True)
        if trainer.resumed:
            print(f"resumed from step {first}", flush=True)
        try:
            with show_progress() as progress:
                progress.step("training")
                trainer.run(
                    lambda step, metrics: progress.update(
                        (step - first) / max(plan.steps - first, 1),
                        f"step {step}/{plan.steps}, {status(metrics[-1])}",
                    )
                )
        except KeyboardInterrupt:
            raise Failure(f"interrupted at step {trainer.step}; the same command resumes") from None
        summary = finish(plan, trainer.metrics, parameter_count(model))
    print(*closing_lines(plan, summary), sep="\n")
    print(inert(f"curves: {settings.out / FILES[0]}"))


if __name__ == "__main__":
    sys.exit(main())
