"""Data quality checks: `CheckPlan`, its evaluation, and the SodaCL front end that compiles to it."""
