"""SAFLA inside other tools: LangGraph Studio, LangChain and MCP."""
