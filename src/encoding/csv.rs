//! Writes CSV that is safe to open in a spreadsheet.

/// The characters that start a formula, with their full-width forms.
const FORMULA_STARTS: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];
/// A cell with any of these is quoted. Semicolons and tabs are among them because they separate cells in some locales.
const NEEDS_QUOTES: [char; 6] = [',', ';', '"', '\t', '\r', '\n'];

/// Writes one row, as in RFC 4180. A cell that a spreadsheet would run as a formula gets a leading apostrophe.
pub fn row<T: AsRef<str>>(cells: impl IntoIterator<Item = T>) -> String {
    let escaped: Vec<String> = cells.into_iter().map(|cell| escape_cell(cell.as_ref())).collect();
    escaped.join(",") + "\r\n"
}

fn escape_cell(text: &str) -> String {
    let may_be_formula = text.starts_with(['\t', '\r', '\n']) || text.trim_start().starts_with(FORMULA_STARTS);
    let prefix = if may_be_formula { "'" } else { "" };
    if text.contains(NEEDS_QUOTES) {
        let with_doubled_quotes = text.replace('"', "\"\"");
        format!("\"{prefix}{with_doubled_quotes}\"")
    } else {
        format!("{prefix}{text}")
    }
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
