//! Follows the brackets and strings of JSON text, one byte at a time, without checking that the text is valid.

#[derive(Default)]
pub(super) struct Nesting {
    /// How many objects and arrays are open.
    pub depth: usize,
    pub in_string: bool,
    /// Whether the last byte was a backslash that escapes the next one.
    escaped: bool,
}

impl Nesting {
    #[inline]
    pub fn advance(&mut self, byte: u8) {
        match byte {
            // No JSON string holds a raw line break, so one that was cut short ends with its line.
            b'\n' | b'\r' => {
                self.in_string = false;
                self.escaped = false;
            }
            _ if self.escaped => self.escaped = false,
            b'"' => self.in_string = !self.in_string,
            b'\\' => self.escaped = self.in_string,
            b'{' | b'[' if !self.in_string => self.depth += 1,
            b'}' | b']' if !self.in_string => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
    }

    /// Whether no object, array or string is open.
    #[inline]
    pub fn is_at_top_level(&self) -> bool {
        self.depth == 0 && !self.in_string
    }
}
