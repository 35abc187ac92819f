"""What every layer uses: errors, templates, secrets and their redaction, and the isolation of projects."""
