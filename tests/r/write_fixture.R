# Every script writes its fixture with write_fixture, so that a diff shows which case changed.
# Run the scripts from the repository's root.

# The members of a JSON object or array, as text.
json_members <- function(text) {
  found <- gregexpr('"(?:[^"\\\\]++|\\\\.)*+"|[][{},]', text, perl = TRUE)[[1]]
  marks <- substring(text, found, found)
  depth <- cumsum((marks %in% c("[", "{")) - (marks %in% c("]", "}")))
  ends <- c(1, found[marks == "," & depth == 1], nchar(text))
  substring(text, head(ends, -1) + 1, ends[-1] - 1)
}

# Compact JSON with a member to a line. A long member is opened in turn, unless it is a vector or matrix of
# numbers or labels, which has neither a brace nor a space.
json_lines <- function(text, indent = "") {
  members <- json_members(text)
  values <- sub('^"(?:[^"\\\\]++|\\\\.)*+":', "", members, perl = TRUE)
  keys <- substring(members, 1, nchar(members) - nchar(values))
  long <- nchar(values) > 1000 & grepl("^[[{]", values) & grepl("[{ ]", values)
  inner <- paste0(indent, " ")
  values[long] <- vapply(values[long], json_lines, "", inner)
  paste0(substr(text, 1, 1), "\n", paste0(inner, keys, values, collapse = ",\n"), "\n",
         indent, substring(text, nchar(text), nchar(text)))
}

# The other arguments are those of jsonlite::toJSON.
write_fixture <- function(x, path, ...) {
  writeLines(json_lines(as.character(jsonlite::toJSON(x, ...))), path, useBytes = TRUE)
}
