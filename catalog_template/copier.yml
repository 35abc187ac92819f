_subdirectory: template

name:
  type: str
  help: The catalog's name, which projects give as its type
  validator: "{% if not (name | regex_search('^[a-z][a-z0-9_]*$')) %}Use lower-case letters, digits and _.{% endif %}"

odp_requirement:
  type: str
  help: How the package's CI installs odp, such as "odp[delta] @ git+https://HOST/odp"
  default: "odp[delta] @ file:///path/to/odp"
