//! The flags that name the person who runs a command.

use crate::domain::approval::Person;
use clap::Args;

/// The person at the keyboard.
#[derive(Args, Clone, Default)]
pub struct PersonArgs {
    /// The name to record [default: the system's user name]
    #[arg(long = "as", visible_alias = "user", env = "PRECEDENT_USER", value_name = "USER")]
    user: Option<String>,
    /// A group that this person is in
    #[arg(long = "group", env = "PRECEDENT_GROUPS", value_delimiter = ',', value_name = "GROUP")]
    groups: Vec<String>,
}

impl PersonArgs {
    /// For a command whose `--user` is taken by something else.
    pub fn from_environment() -> Self {
        Self { user: std::env::var("PRECEDENT_USER").ok(), groups: Vec::new() }
    }

    pub fn person(&self) -> Person {
        let login = system_user();
        let groups = self.groups.clone();
        match &self.user {
            Some(user) => {
                let identified_by = format!("command line, stated by the system user {login}");
                Person { user: user.clone(), groups, identified_by }
            }
            None => Person { user: login, groups, identified_by: "command line, system user".to_owned() },
        }
    }
}

fn system_user() -> String {
    let name = ["USER", "LOGNAME"].iter().find_map(|variable| std::env::var(variable).ok());
    name.unwrap_or_else(|| "unknown".to_owned())
}
