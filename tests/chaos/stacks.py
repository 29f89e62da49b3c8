"""Where each task of this process waits."""

import asyncio

END = "End of the stacks."


def task_stacks():
    """Task.print_stack shows only a task's outermost coroutine, so this follows the chain of awaits."""
    lines = []
    for task in asyncio.all_tasks():
        lines.append(f"{task.get_name()}:")
        step = task.get_coro()
        while frame := getattr(step, "cr_frame", None):
            lines.append(f"  {frame.f_code.co_filename}:{frame.f_lineno} in {frame.f_code.co_qualname}")
            step = step.cr_await
    return "\n".join([*lines, END])
