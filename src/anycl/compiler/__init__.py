"""Turns a graph into a plan: simplify, recognise patterns, fuse, choose layouts, place memory."""
