//! CSV that is safe to open in a spreadsheet.

/// Writes one row, as in RFC 4180. A cell that a spreadsheet would run as a formula gets a leading apostrophe.
pub fn row<T: AsRef<str>>(cells: impl IntoIterator<Item = T>) -> String {
    let cell = |cell: T| {
        let text = cell.as_ref();
        let is_formula = text.starts_with(['\t', '\r', '\n'])
            || text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
        let guard = if is_formula { "'" } else { "" };
        // Semicolons and tabs separate cells in some locales.
        match text.contains([',', ';', '"', '\t', '\r', '\n']) {
            true => format!("\"{guard}{}\"", text.replace('"', "\"\"")),
            false => format!("{guard}{text}"),
        }
    };
    cells.into_iter().map(cell).collect::<Vec<_>>().join(",") + "\r\n"
}

#[cfg(test)]
mod tests {
    #[test]
    fn formulas_stay_text() {
        assert_eq!(
            super::row(["=1+1", " @x", "a,\"b\"", "x;=1", "plain", ""]),
            "'=1+1,' @x,\"a,\"\"b\"\"\",\"x;=1\",plain,\r\n"
        );
    }
}
