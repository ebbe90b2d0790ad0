"""Runs functions of arrays: traces each once, keeps its plans in memory and on disk, and replays them."""
