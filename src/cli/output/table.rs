//! Lays rows of text out in columns.

use super::style::visible_width;

/// The cells of a table, row by row. The first row is usually the header.
pub type Rows = Vec<Vec<String>>;

/// Builds a row from values of any types that can be displayed.
macro_rules! row {
    ($($cell:expr),* $(,)?) => { vec![$($cell.to_string()),*] };
}
pub(crate) use row;

struct ColumnLayout {
    width: usize,
    align_right: bool,
}

/// Renders each row as a line, indented by `indent` spaces. A column of numbers is aligned to the right.
pub fn table(indent: usize, rows: &[Vec<String>]) -> String {
    let column_count = rows.iter().map(Vec::len).max().unwrap_or(0);
    let columns: Vec<_> = (0..column_count).map(|column| ColumnLayout::of(rows, column)).collect();
    let mut out = String::new();
    for row in rows {
        let cells: Vec<_> = row.iter().zip(&columns).map(|(cell, column)| column.pad(cell)).collect();
        let line = " ".repeat(indent) + &cells.join("  ");
        out += line.trim_end();
        out.push('\n');
    }
    out
}

impl ColumnLayout {
    fn of(rows: &[Vec<String>], column: usize) -> Self {
        let cells: Vec<_> = rows.iter().filter_map(|row| row.get(column)).collect();
        let width = cells.iter().map(|cell| visible_width(cell)).max().unwrap_or(0);
        let align_right = rows.len() > 1 && cells.iter().skip(1).all(|cell| is_number(cell));
        Self { width, align_right }
    }

    fn pad(&self, cell: &str) -> String {
        let padding = " ".repeat(self.width - visible_width(cell));
        if self.align_right { padding + cell } else { cell.to_owned() + &padding }
    }
}

fn is_number(cell: &str) -> bool {
    cell.chars().all(|c| c.is_ascii_digit() || ",.+-".contains(c))
}
