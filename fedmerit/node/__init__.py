"""One member's process: it joins a task and does every duty that falls to it."""
